"""The console, the API reference and the OpenAPI document."""
