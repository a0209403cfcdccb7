"""TPC-H: tables from `tpchgen-cli`, and the 22 queries of the TPC's specification with its validation parameters."""

import re
import subprocess
import sys
from pathlib import Path

MONEY = "numeric(15, 2)"
TABLES = {
    "region": "r_regionkey int PRIMARY KEY, r_name char(25), r_comment varchar(152)",
    "nation": "n_nationkey int PRIMARY KEY, n_name char(25), n_regionkey int, n_comment varchar(152)",
    "part": f"""p_partkey int PRIMARY KEY, p_name varchar(55), p_mfgr char(25), p_brand char(10), p_type varchar(25),
        p_size int, p_container char(10), p_retailprice {MONEY}, p_comment varchar(23)""",
    "supplier": f"""s_suppkey int PRIMARY KEY, s_name char(25), s_address varchar(40), s_nationkey int, s_phone char(15),
        s_acctbal {MONEY}, s_comment varchar(101)""",
    "partsupp": f"""ps_partkey int, ps_suppkey int, ps_availqty int, ps_supplycost {MONEY}, ps_comment varchar(199),
        PRIMARY KEY (ps_partkey, ps_suppkey)""",
    "customer": f"""c_custkey int PRIMARY KEY, c_name varchar(25), c_address varchar(40), c_nationkey int, c_phone char(15),
        c_acctbal {MONEY}, c_mktsegment char(10), c_comment varchar(117)""",
    "orders": f"""o_orderkey bigint PRIMARY KEY, o_custkey int, o_orderstatus char(1), o_totalprice {MONEY}, o_orderdate date,
        o_orderpriority char(15), o_clerk char(15), o_shippriority int, o_comment varchar(79)""",
    "lineitem": f"""l_orderkey bigint, l_partkey int, l_suppkey int, l_linenumber int, l_quantity {MONEY},
        l_extendedprice {MONEY}, l_discount {MONEY}, l_tax {MONEY}, l_returnflag char(1), l_linestatus char(1),
        l_shipdate date, l_commitdate date, l_receiptdate date, l_shipinstruct char(25), l_shipmode char(10),
        l_comment varchar(44), PRIMARY KEY (l_orderkey, l_linenumber)""",
}
QUERIES = [
    query.strip()
    for query in re.sub("--.*", "", Path(__file__).with_name("tpch.sql").read_text()).split(";")
    if query.strip()
]


def load_table(db, folder, name, scale):
    generator = Path(sys.executable).with_name("tpchgen-cli")
    subprocess.run([generator, "-s", str(scale), "-T", name, "--output-dir", folder], check=True, capture_output=True)
    db.execute(f"CREATE TABLE {name} ({TABLES[name]})")
    with db.cursor().copy(f"COPY {name} FROM STDIN (DELIMITER '|')") as copy:
        copy.write((folder / f"{name}.tbl").read_bytes().replace(b"|\n", b"\n"))


def load(db, folder, scale):
    for name in TABLES:
        load_table(db, folder, name, scale)
    db.execute("CREATE INDEX ON lineitem (l_partkey); CREATE INDEX ON orders (o_custkey); ANALYZE")
