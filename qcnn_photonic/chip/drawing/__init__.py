"""A circuit as a picture, with each feed-forward branch drawn out. Perceval shows those as a closed box."""
