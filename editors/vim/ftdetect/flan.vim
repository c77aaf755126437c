autocmd BufNewFile,BufRead *.flan setfiletype flan
