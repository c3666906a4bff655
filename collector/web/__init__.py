"""The site: the API, the stream and the pages, and who may read them."""
