# Writes embedded.c, which defines what embedded.h declares.

function(read_texts variable)
  set(all "")
  foreach(name IN LISTS ARGN)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${name})
    file(READ ${name} text)
    string(APPEND all "${text}")
  endforeach()
  set(${variable} "${all}" PARENT_SCOPE)
endfunction()

read_texts(report report/page.html)
read_texts(style report/page.css)
read_texts(script report/text.js report/elements.js report/store.js report/grid.js report/tokens.js
  report/heatmap.js report/session.js report/main.js)
string(REPLACE "@STYLE@" "${style}" report "${report}")
string(REPLACE "@SCRIPT@" "${script}" report "${report}")
read_texts(manual manual/kvkeep.1.in)
read_texts(bash manual/completion.bash)
read_texts(zsh manual/completion.zsh)

set(source "#include \"${CMAKE_CURRENT_SOURCE_DIR}/embedded.h\"\n")
foreach(name report manual bash zsh)
  string(HEX "${${name}}" bytes)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  string(APPEND source "const unsigned char embedded_${name}[] = {${bytes}0};\n")
endforeach()
file(CONFIGURE OUTPUT embedded.c CONTENT "${source}" @ONLY)
