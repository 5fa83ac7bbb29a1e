"""The HTML report: one offline page with the status board, and charts of every contract's history."""
