"""German, Spanish, French and Russian: words for checks and for sizeable work, and no sequence markers."""

WORDS = {
    "research": """
        untersuche analysiere recherchiere vergleiche bewerte investiga investigue analiza analice compara evalúa
        estudia analysez étudie étudiez comparez évalue évaluez enquête recherchez изучи{,те} исследуй{,те}
        проанализируй{,те} сравни{,те} оцени{,те}
    """,
    "build": """
        entwickle entwirf baue implementiere desarrolla diseña construye implementa prepara développe développez conçois
        concevez prépare préparez разработай{,те} спроектируй{,те} подготовь{,те}
    """,
    "deliverable": """
        bericht gutachten studie kampagne finanzmodell konzept handbuch informe estudio dictamen campaña prototipo
        estrategia rapport étude campagne stratégie отчёт отчет доклад исследование план кампанию стратегию заключение
    """,
    "facet": """
        markt rechtlich{e,er,en} finanziell{e,er,en} technisch{e,er,en} mercado financier{o,a} técnic{o,a} marché
        juridique financi{er,ère} рын{ок,ка,ки} юридическ{ое,ой,ий} финансов{ая,ой,ый}
    """,
    "depth": "umfassend{,e,en} gründlich a_fondo exhaustiv{o,a} approfondi{,e} en_profondeur всесторонне подробно",
    "review": """
        {über,nach,}prüf{e,en,t,ung} kontrollier{e,en,t} verifizier{e,en} freigeben bestätige{,n} nachrechnen
        revis{a,e,en,ar,ión} verifi{ca,que,quen,car,cación} comprueb{a,e} audite apruebe valide confirm{a,e,ez}
        vérifi{e,er,ez,cation} reli{re,se} contrôl{e,er} valider approuver провер{ь,ьте,ить,ит,ку,ка,ил,ят}
        перепровер{ь,ит,ить} подтверди{,те}
    """,
    "control": """
        vier_augen gegenprüf{en,ung} gegenlesen zweitmeinung segunda_opinión cuatro_ojos contre_{expertise,vérifier}
        {deuxième,second}_avis quatre_yeux recoupe{,z,r} второе_мнение
    """,
    "source": "quellen fuente источник{а,ам,ах,ов,ами}",
    "independent": """
        unabhängig{e,en,er} extern{e,en,o,a} independiente indépendant{,e} независим{ый,ая,ую,ым,ых,ому,ого,ыми}
    """,
    "other": "ander{e,en,er} zweite{,n,r} otr{o,a} segund{o,a} autre deuxième друг{ой,ому,ого,им} втор{ой,ому}",
    "alone": """
        unabhängig getrennt por_separado de_forma_independiente independientemente indépendamment séparément независимо
    """,
    "outsider": """
        jemand{,em}_ander{es,em,en} alguien_{más,que,distinto,ajeno} un_tercero quelqu_un_{d_autre,qui} un_tiers
        кто_то_другой un_autre une_autre
    """,
    "person": """
        prüfer gutachter kolleg{e,en,in} ingenieur persona revisor experto ingeniero equipo personne relecteur ingénieur
        équipe специалист{,у,а,ом} эксперт{,у,а,ом} человек{,у,ом} инженер{,у}
    """,
    "each": """
        jeweils einzeln getrennt cada por_separado chaque chacun{,e} séparément кажд{ый,ой,ого,ому,ую} по_отдельности
    """,
    "parallel": "en_paralelo en_parallèle параллельно",
    "and": "und y et и",
    "opener": "bitte por_favor",
    "two": "zwei deux двум двух два",
    "several": """
        drei vier fünf mehrere{,n} tres cuatro cinco varias trois quatre cinq plusieurs три трёх трех четыре пять
        нескольк{о,им,их}
    """,
    "explain": """
        was_{ist,bedeutet} erkläre warum qué_{es,significa} explica explique por_qué que_{veut,signifie} pourquoi
        что_{такое,значит} объясни почему
    """,
    "calculate": "wie_{viel,viele,lange} cuánt{o,a,os,as} combien сколько сколькими",
}
