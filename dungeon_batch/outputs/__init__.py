"""An output directory: its parts and their receipts, the seal, and the lock that lets one run change it."""
