"""The public functions, a module each. They check their options and hand over to the layers below."""
