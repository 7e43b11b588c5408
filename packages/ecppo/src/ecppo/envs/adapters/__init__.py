"""One module for each library. Only Gymnasium is imported before it is asked for."""
