"""The studio: a page that plays takes, the server behind it, and the same page as one offline file."""
