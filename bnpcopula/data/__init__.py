"""Files, column types and working scales: from a table to intervals."""
