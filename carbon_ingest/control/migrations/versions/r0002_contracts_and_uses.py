"""What contracts are attached to, and where rows went."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "attachments",
        sa.Column("securable_id", sa.Text(), sa.ForeignKey("securables.id"), primary_key=True),
        sa.Column("contract_id", sa.Text(), sa.ForeignKey("securables.id"), primary_key=True, index=True),
    )
    op.create_table(
        "uses",
        sa.Column("item_id", sa.Text(), sa.ForeignKey("securables.id"), primary_key=True),
        sa.Column("kind", sa.Text(), primary_key=True),
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("principal", sa.Text(), primary_key=True),
        sa.Column("snapshot_id", sa.BigInteger()),
        sa.Column("at", sa.Double(), nullable=False),
    )
