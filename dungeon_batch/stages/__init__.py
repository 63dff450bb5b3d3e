"""The commands as functions: each is a short story told with the layers below."""
