topics:
  - name: orders
    queues: 3
groups:
  - name: billing
    order: concurrent
    max-retries: 5
    backoff: 1s,10s
    discard: false
    start: earliest
    longest-hold: 3h
    step-aside: true
    park-limit: 1000000
  - name: shipping
    order: fifo
    max-retries: 16
    backoff: default
    discard: false
    start: earliest
    longest-hold: 3h
    step-aside: true
    park-limit: 1000000
