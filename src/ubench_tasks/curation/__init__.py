"""Creates, validates and audits benchmark data."""
