{{ config(incremental_strategy='merge', unique_key='pickup_id') }}

with new_pickups as (
    select * from {{ source('shop', 'pickups') }}
    {% if is_incremental() %}
    where {{ loaded_since_last_run() }}
    {% endif %}
)

select pickup_id, store_id, stores.region, picked_up_at, _loaded_at
from new_pickups
join {{ source('shop', 'stores') }} as stores using (store_id)
