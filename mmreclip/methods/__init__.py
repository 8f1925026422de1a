"""The methods' equations. Depends on torch only."""
