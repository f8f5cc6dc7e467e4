"""What only a real database server can show."""

from contextlib import closing

import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from cyborg.db.migration import VERSION_TABLE
from cyborg.db.models import Base
from cyborg.tests.support.site import Site


def migrated(deploy, database_server):
    deployment = deploy(database_server)
    deployment.create_database()
    deployment.dbsync("upgrade")
    return database_server.url(deployment.database_name)


def engine_for(url):
    return sa.create_engine(url.replace("postgresql:", "postgresql+psycopg2:"), poolclass=sa.NullPool)


def column_types(engine):
    """With lengths, precisions and collations, which alembic does not always compare."""
    inspector = sa.inspect(engine)
    return {
        (table, column["name"]): column["type"].compile(engine.dialect)
        for table in Base.metadata.tables
        for column in inspector.get_columns(table)
    }


def test_the_migrated_schema_equals_the_models(deploy, database_server):
    engine = engine_for(migrated(deploy, database_server))
    with engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, Base.metadata) == []
    modelled = engine_for(database_server.create_database("from_the_models"))
    Base.metadata.create_all(modelled)
    assert column_types(engine) == column_types(modelled)


def test_one_allocation_takes_at_most_20_statements_as_mariadb_counts_them(
    deploy, mariadb, tmp_path, placement_url
):
    """In a site, where no timer adds statements. MariaDB counts COMMIT too."""
    with closing(Site(tmp_path, migrated(deploy, mariadb), placement_url)) as site:
        node = site.fake_node()
        site.admin.profile("fpga", {"resources:FPGA": "1"})

        def allocate():
            site.nova.get("/device_profiles", name="fpga")
            (request,) = site.nova.create("fpga")
            site.nova.bind([request], node.name, node.fake_provider)
            assert site.nova.request(request)["state"] == "Bound"
            site.nova.delete(request)

        with closing(mariadb.connect()) as connection, connection.cursor() as cursor:

            def statements():
                cursor.execute("SHOW GLOBAL STATUS LIKE 'Questions'")
                return int(cursor.fetchone()[1])

            # The first one also opens connections.
            allocate()
            before = statements()
            allocate()
            taken = statements() - before - 1
    print(f"One allocation took {taken} statements.")
    assert 5 <= taken <= 20
