"""Files: finding, reading, writing and publishing them, and the receipts in their footers."""
