include(Embed.cmake)

add_library(
  kvkeep_tool_objects OBJECT
  main.c
  commands.c
  ${CMAKE_CURRENT_BINARY_DIR}/embedded.c
  cmd_append.c
  cmd_backup.c
  cmd_budget.c
  cmd_checkpoint.c
  cmd_checkpoints.c
  cmd_compact.c
  cmd_convert.c
  cmd_diff.c
  cmd_dump.c
  cmd_export.c
  cmd_fork.c
  cmd_gc.c
  cmd_help.c
  cmd_import.c
  cmd_ls.c
  cmd_match.c
  cmd_pin.c
  cmd_remote.c
  cmd_rename.c
  cmd_report.c
  cmd_rm.c
  cmd_show.c
  cmd_stats.c
  cmd_trim.c
  cmd_verify.c
  arguments.c
  change.c
  checkpoints.c
  crash.c
  diff_distance.c
  diff_layers.c
  diff_models.c
  diff_tokens.c
  dropped.c
  dump_follow.c
  dump_print.c
  dump_state.c
  figures.c
  findings.c
  human.c
  ids.c
  isolate.c
  lines.c
  listing.c
  manual/completion.c
  manual/frame.c
  manual/manual.c
  memory.c
  number.c
  output.c
  progress.c
  report/cell.c
  report/norms.c
  report/page.c
  rows.c
  scan.c
  shape.c
  show_json.c
  show_store.c
  show_text.c
  spool.c
  spot.c
  stats.c
  stats_rewind.c
  stats_tally.c
  step.c
  store.c
  suggest.c
  table.c
  text.c
  values.c
  verify_finite.c
  verify_repair.c
  verify_salvage.c)
target_link_libraries(kvkeep_tool_objects PRIVATE kvkeep::formats PkgConfig::JANSSON)

add_executable(kvkeep_tool $<TARGET_OBJECTS:kvkeep_tool_objects> remote/delegate.c)
set_target_properties(kvkeep_tool PROPERTIES OUTPUT_NAME kvkeep)
target_link_libraries(kvkeep_tool PRIVATE kvkeep::kvkeep kvkeep::formats PkgConfig::JANSSON m)

if(with_remote)
  add_executable(kvkeep_remote_tool $<TARGET_OBJECTS:kvkeep_tool_objects> remote/work.c)
  set_target_properties(kvkeep_remote_tool PROPERTIES OUTPUT_NAME kvkeep-remote)
  target_link_libraries(kvkeep_remote_tool PRIVATE
    kvkeep::remote kvkeep::formats PkgConfig::JANSSON m)
  add_dependencies(kvkeep_tool kvkeep_remote_tool)
endif()
