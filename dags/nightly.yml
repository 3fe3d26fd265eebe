defaults:
  min_confidence: 0.5
tables:
  sales.*:
  sales.orders:
    key: order_id
    updated_at: modified_at
skip:
  - sales.tmp_*
