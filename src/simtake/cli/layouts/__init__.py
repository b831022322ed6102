"""`simtake layouts` and its commands."""

from cyclopts import App

from simtake.cli.layouts import check, convert, record, view

app = App(name="layouts", help="Record, check, convert and browse settled starting layouts.")
app.command(record.record, sort_key=0)
app.command(check.check, sort_key=1)
app.command(convert.convert, sort_key=2)
app.command(view.view, sort_key=3)
