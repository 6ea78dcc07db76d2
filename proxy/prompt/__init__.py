"""Reading a Messages request, and writing changes back into its bytes."""
