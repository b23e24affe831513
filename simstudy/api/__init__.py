"""The Python interface. Only this package joins the ones below it."""
