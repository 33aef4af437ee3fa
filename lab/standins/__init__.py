"""Programs that run inside a lab node, on its Python and with the standard library alone."""
