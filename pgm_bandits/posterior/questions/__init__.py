"""What people ask of a posterior before they ship."""
