"""PostgreSQL: the connections, the migrations, and a module of typed functions for each table."""
