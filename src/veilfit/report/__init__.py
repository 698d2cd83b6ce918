"""Results for people. Everything here reads the plain data of result.json."""
