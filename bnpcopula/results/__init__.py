"""Fits: their queries, diagnostics, summaries, reports and files."""
