"""Shows results in the terminal and in the report. The modules at this level serve both."""
