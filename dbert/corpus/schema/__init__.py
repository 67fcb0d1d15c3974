"""Detection: proposes layouts for a sample of records, and tries them."""
