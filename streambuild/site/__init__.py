"""`streambuild docs`: the catalog and lineage of a project, as static pages."""
