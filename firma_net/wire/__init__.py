"""Messages, their frames and their codecs. Nothing here does I/O."""
