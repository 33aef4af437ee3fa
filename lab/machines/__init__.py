"""The nodes and containers of a lab: their namespaces, files, devices and processes."""
