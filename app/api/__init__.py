"""HTTP only: routes, schemas, problem details and access control."""
