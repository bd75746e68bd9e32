"""SQL only, in rows and bytes. Every difference between SQLite and PostgreSQL lives here."""
