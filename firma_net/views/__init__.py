"""What people see: the dashboard, tables and the report. Views only read records."""
