-- Rows of (kind, name, schema, definition, detail, label) for all that is attached to one relation.
-- Views' definitions are read only under their locks: meanwhile another run may replace a table that they name.
with target as (
  select pg_class.*, format('%I.%I', nspname, relname) as qualified
  from pg_class join pg_namespace on pg_namespace.oid = relnamespace where pg_class.oid = :relation
), columns as (
  select attname, attnum, attacl, attnotnull, attgenerated, attstattarget
  from pg_attribute, target where attrelid = target.oid and attnum > 0 and not attisdropped
), privileges as (
  select null::name as attname, (aclexplode(relacl)).* from target
  union all select attname, (aclexplode(attacl)).* from columns
), dependents as (
  select distinct classid, objid, coalesce(
      (select ev_class from pg_rewrite where classid = 'pg_rewrite'::regclass and oid = objid),
      (select conrelid from pg_constraint where classid = 'pg_constraint'::regclass and oid = objid),
      (select tgrelid from pg_trigger where classid = 'pg_trigger'::regclass and oid = objid and tgenabled = 'O'),
      (select polrelid from pg_policy where classid = 'pg_policy'::regclass and oid = objid),
      (select stxrelid from pg_statistic_ext where classid = 'pg_statistic_ext'::regclass and oid = objid),
      (select adrelid from pg_attrdef join columns on attnum = adnum and attgenerated = ''
       where classid = 'pg_attrdef'::regclass and oid = objid),
      (select indrelid from pg_index where classid = 'pg_class'::regclass and indexrelid = objid)) as holder
  from pg_depend, target
  where deptype <> 'i' and (refclassid = 'pg_class'::regclass and refobjid = target.oid
    or refclassid = 'pg_type'::regclass and refobjid in (reltype, (select typarray from pg_type where oid = reltype)))
    or deptype = 'i' and refclassid = 'pg_class'::regclass and refobjid = target.oid and refobjsubid > 0
)
select 'self', null, null, case when :is_locked then pg_get_viewdef(oid) end, array_to_string(reloptions, ', '), null from target
union all select 'owner', null, null, relowner::regrole::text, null, null from target
union all select 'comment', null, null, quote_literal(obj_description(oid, 'pg_class')), null, null from target
union all select 'grant', attname::text, null,
    format('grant %s%s on %s to %s%s', privilege_type, ' (' || quote_ident(attname) || ')', qualified,
      case grantee when 0 then 'public' else grantee::regrole::text end, case when is_grantable then ' with grant option' end),
    privilege_type, null
  from privileges, target where grantee <> relowner
union all select 'column', attname::text, null,
    format('comment on column %s.%I is %L', qualified, attname, col_description(oid, attnum)), null, null
  from columns, target where col_description(oid, attnum) is not null
union all select 'index', relation.relname::text, null,
    substr(pg_get_indexdef(indexrelid), 1 + length(format('CREATE %sINDEX %I ON %s',
      case when indisunique then 'UNIQUE ' end, relation.relname, qualified))),
    case when indisunique then 'unique' end, quote_literal(obj_description(indexrelid, 'pg_class'))
  from pg_index join pg_class as relation on relation.oid = indexrelid, target
  where indrelid = target.oid and indisvalid
    and not exists (select from pg_constraint where conrelid = indrelid and conindid = indexrelid and contype <> 'f')
union all select case contype when 'f' then 'foreign key' else 'constraint' end, conname::text, null,
    pg_get_constraintdef(pg_constraint.oid), null, quote_literal(obj_description(pg_constraint.oid, 'pg_constraint'))
  from pg_constraint, target where conrelid = target.oid and contype in ('c', 'f', 'p', 'u', 'x')
union all select 'not null', attname::text, null, quote_ident(attname), null, null from columns where attnotnull
union all select 'default', attname::text, null,
    format('alter table %s alter column %I set default %s', qualified, attname, pg_get_expr(adbin, adrelid)), null, null
  from pg_attrdef join columns on attnum = adnum and attgenerated = '', target where adrelid = target.oid
union all select 'trigger', tgname::text, null, pg_get_triggerdef(pg_trigger.oid), null, null
  from pg_trigger, target where tgrelid = target.oid and not tgisinternal
union all select 'statistics', stxname::text, null, pg_get_statisticsobjdef(pg_statistic_ext.oid), null, null
  from pg_statistic_ext, target where stxrelid = target.oid
union all select 'policy', polname::text, null,
    format('create policy %I on %s as %s for %s to %s%s%s', polname, qualified,
      case when polpermissive then 'permissive' else 'restrictive' end,
      case polcmd when 'r' then 'select' when 'a' then 'insert' when 'w' then 'update' when 'd' then 'delete' else 'all' end,
      (select string_agg(case role when 0 then 'public' else role::regrole::text end, ', ') from unnest(polroles) as role),
      ' using (' || pg_get_expr(polqual, polrelid) || ')', ' with check (' || pg_get_expr(polwithcheck, polrelid) || ')'),
    null, null
  from pg_policy, target where polrelid = target.oid
union all select 'setting', setting, null, format('alter table %s %s', qualified, setting), null, null
  from target, unnest(array[
    case when relrowsecurity then 'enable row level security' end,
    case when relforcerowsecurity then 'force row level security' end,
    case when relkind = 'r' and relreplident = 'f' then 'replica identity full' end,
    (select 'cluster on ' || quote_ident(relname) from pg_index join pg_class on pg_class.oid = indexrelid
     where indrelid = target.oid and indisclustered and relname !~ '^[0-9a-f]{32}$')]) as setting
  where setting is not null
union all select
    case when holder.relkind = 'v' and classid = 'pg_rewrite'::regclass and pg_has_role(holder.relowner, 'usage')
        and has_schema_privilege(holder.relnamespace, 'create') then 'view'
      when classid = 'pg_constraint'::regclass and pg_has_role(holder.relowner, 'usage') then 'referrer' else 'obstacle' end,
    holder.relname::text, (select nspname::text from pg_namespace where oid = holder.relnamespace),
    case when classid = 'pg_constraint'::regclass then pg_get_constraintdef(objid)
      when :is_locked and holder.relkind = 'v' then pg_get_viewdef(holder.oid) end,
    case when classid = 'pg_constraint'::regclass then (select conname::text from pg_constraint where oid = objid)
      else array_to_string(holder.reloptions, ', ') end,
    case when holder.relkind in ('v', 'm') and classid = 'pg_rewrite'::regclass
      then (select type || ' ' || identity from pg_identify_object('pg_class'::regclass, holder.oid, 0))
      else pg_describe_object(classid, objid, 0) end
  from dependents left join pg_class as holder on holder.oid = dependents.holder, target
  where dependents.holder is distinct from target.oid
    or exists (select from pg_rewrite where classid = 'pg_rewrite'::regclass and oid = objid and rulename <> '_RETURN')
union all select 'obstacle', null, null, null, null, reason from target, unnest(array[
    case when relkind = 'p' then 'its partitioning' end,
    (select 'its parent ' || min(inhparent::regclass::text) from pg_inherits where inhrelid = target.oid),
    (select 'its foreign key ' || min(conname::text) from pg_constraint
     where conrelid = target.oid and contype = 'f' and not has_any_column_privilege(confrelid, 'references')),
    case when relreplident = 'i' then 'its replica identity' end,
    case when reltablespace <> 0 then 'its tablespace' end,
    case when not pg_has_role(relowner, 'usage') or not has_schema_privilege(relowner, relnamespace, 'create')
      and current_setting('is_superuser') = 'off' then 'its owner ' || relowner::regrole::text end]) as reason
  where reason is not null
