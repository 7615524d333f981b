/* `spaceport doctor --upgrade`. It asks nothing of the running services, and of their database only
 * what every release has had. */
#include "ops.h"

#include "base/fs.h"
#include "base/text.h"
#include "db/migrations.h"
#include "guests.h"
#include "site.h"
#include "stack/checks.h"

static int check_migrations(const struct site *site, struct findings *out, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int applied = site_query(site, "SELECT name FROM schema_migrations ORDER BY version",
                             DB_NO_ARGS, &rows, err);
    if (applied < 0)
        return applied;
    for (int i = 0; i < applied; i++) {
        const char *name = db_text(rows, i, "name");
        if ((size_t)i < db_migration_count() && text_equal(name, db_migration_name((size_t)i)))
            continue;
        findings_add(out, "migrations", VERDICT_FAIL,
                     "Run the release that wrote the database, or a later one.",
                     "migration %d of the database is %s, which this release does not have there",
                     i + 1, name);
        return 0;
    }

    AUTO_BUF struct buf names = {0};
    for (size_t i = (size_t)applied; i < db_migration_count(); i++)
        buf_printf(&names, "%s%s", names.length ? ", " : "", db_migration_name(i));
    if (names.length)
        findings_add(
            out, "migrations", VERDICT_WARN,
            "Take a backup first: the running release cannot start on the database afterwards.",
            "%zu will run: %s", db_migration_count() - (size_t)applied, buf_text(&names));
    else
        findings_add(out, "migrations", VERDICT_OK, NULL, "none will run");
    return 0;
}

static int check_work(const struct site *site, struct findings *out, struct error *err)
{
    int builds = site_has_table(site, "builds", err);
    if (builds > 0)
        builds = site_count(site, "SELECT count(*) FROM builds WHERE completed_at IS NULL",
                            DB_NO_ARGS, err);
    int operations =
        builds < 0 ? builds
                   : site_count(site, "SELECT count(*) FROM operations WHERE completed_at IS NULL",
                                DB_NO_ARGS, err);
    if (operations < 0)
        return operations;
    findings_add(out, "work", VERDICT_OK, NULL,
                 "open operations: %d, open builds: %d; the new scheduler takes them up again",
                 operations, builds);
    return 0;
}

int ops_check_upgrade(const struct options *options, struct error *err)
{
    AUTO_SITE struct site site = {0};
    if (site_locate(options, &site, err) < 0 || site_join(&site, err) < 0 ||
        site_query(&site, "SET default_transaction_read_only = on", DB_NO_ARGS, NULL, err) < 0)
        return error_failure(err->code);

    AUTO(findings_free) struct findings findings = {0};
    if (!site.is_cluster)
        checks_run(&site.stack, 0, &findings);
    if (check_migrations(&site, &findings, err) < 0 || check_work(&site, &findings, err) < 0)
        return error_failure(err->code);
    if (!site.is_cluster && guests_check(&site, &findings, err) < 0)
        findings_add(&findings, "sandboxes", VERDICT_FAIL, "Mend that, and run this again.",
                     "they cannot be examined: %s", err->message);
    return findings_report(&findings, options->json,
                           site.is_cluster
                               ? "This release can take the database over."
                               : "This release can take the stack over: "
                                 "`spaceport up --replace` does that while sandboxes run.",
                           "Do not upgrade yet.");
}
