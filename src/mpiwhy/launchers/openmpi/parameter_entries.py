from mpiwhy.launchers.settings import as_file_entries

parameter_entries = as_file_entries
