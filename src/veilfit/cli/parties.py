"""`veilfit key`, `veilfit study` and `veilfit site`."""

import typer

from veilfit.cli import site, site_records, study

app = typer.Typer()
app.add_typer(study.app, name="study", help="Create, run and watch a study, as its lead.")
site.app.command("log")(site_records.show_log)
site.app.command("budget")(site_records.budget)
app.add_typer(site.app, name="site", help="Approve and answer studies, as a site's steward.")


@app.command()
def key() -> None:
    """Print this party's public key. Its secret half stays in VEILFIT_HOME."""
    from veilfit.store.home import Home

    with Home() as home:
        print(home.identity().public)
