"""Results as a terminal table, a spreadsheet, a page and a chart."""
