"""Reports on runs, and their rendering for the terminal, Markdown, HTML, CSV, JSON and JUnit."""
