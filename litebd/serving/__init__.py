"""A request's path through an open archive, and starting and stopping a server."""
