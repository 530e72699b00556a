# Draws the first two columns of the first Markdown table of a file as an SVG bar chart.

BEGIN { FS = " *[|] *" }

NF == 0 { exit }

NR > 2 {
    gsub("`", "")
    name[++bars] = $2
    value[bars] = $3
    if ($3 > longest) longest = $3
}

END {
    height = 48 + bars * 30
    print "<svg xmlns='http://www.w3.org/2000/svg' width='720' height='" height "'",
          "font-family='sans-serif' font-size='14' fill='#1f2328' role='img'>"
    print "<rect width='100%' height='100%' fill='white'/>"
    print "<text x='12' y='24' font-weight='bold'>Worker CPU for each task, in µs (shorter is better)</text>"
    for (i = 1; i <= bars; i++) {
        y = 10 + i * 30
        width = int(400 * value[i] / longest)
        colour = name[i] == "This module" ? "#009639" : name[i] == "The floor" ? "#d0d7de" : "#8c959f"
        print "<text x='250' y='" y + 16 "' text-anchor='end'>" name[i] "</text>"
        print "<rect x='260' y='" y "' width='" width "' height='22' fill='" colour "'/>"
        print "<text x='" 266 + width "' y='" y + 16 "'>" value[i] "</text>"
    }
    print "</svg>"
}
