"""An output directory: receipts, the seal, and the claim that lets one run change it."""
