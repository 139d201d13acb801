"""An upgrade of a schema whose objects inherited grants from default privileges."""

from tests.support.catalog import describe_rights
from tests.support.roles import GENEROUS_DEFAULTS, sites


def test_grants_on_old_objects_are_named_and_new_objects_get_none(release, server_dsn, command):
    with sites(server_dsn, "owner", "anon", "friend") as new_site:
        site = new_site()
        as_owner = ("--dsn", site.dsn())
        site.run(GENEROUS_DEFAULTS)
        release.command("migrate", *as_owner)
        before = describe_rights(site.dsn())

        warnings = command("migrate", *as_owner)
        after = describe_rights(site.dsn())
        assert not [name for *_, name in after if name.startswith("queuety.admit(")]  # made again
        # What seems new is a function whose signature has a type that was renamed.
        assert {name.partition("(")[0] for *_, name in after} <= {
            name.partition("(")[0] for *_, name in before
        }
        findings = command("doctor", *as_owner)
        assert site.allows("anon", "SELECT queuety_dispatch('h') FROM queuety_jobs")
        for role in (site.roles["anon"], site.roles["friend"], "PUBLIC"):
            assert f"`queuety-pg revoke {role}`" in warnings and f"revoke {role}`" in findings
            command("revoke", role, *as_owner)
        assert describe_rights(site.dsn()) == set()
