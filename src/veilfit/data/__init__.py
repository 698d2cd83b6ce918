"""From a site's file to its design matrix. All of this runs at the site."""
