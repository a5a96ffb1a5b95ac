"""Reading xlsx, xls and ods files as a spreadsheet program shows them."""
