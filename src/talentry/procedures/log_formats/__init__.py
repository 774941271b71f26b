"""The formats in which frameworks and providers log conversations. Each is translated into the same few steps."""
