package postgres

var BehindPooler = behindPooler
