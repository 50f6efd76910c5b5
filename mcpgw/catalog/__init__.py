"""What servers offer: listings, their cache, and the search index."""
