"""PostgreSQL: connections, migrations, and the SQL, one module per table."""
