"""The benchmark: its file format, discovery, editing, requests and scoring."""
