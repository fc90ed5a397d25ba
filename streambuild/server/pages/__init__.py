"""One module for each page: what it shows, its panels and its actions."""
